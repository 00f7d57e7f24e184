"""What the tests that run the real program share."""

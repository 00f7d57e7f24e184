troupe_test(profile profile_test.cpp LINK troupe_step_profile)

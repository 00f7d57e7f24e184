troupe_test(base base_test.cpp log_test.cpp progress_display_test.cpp LINK troupe_base)

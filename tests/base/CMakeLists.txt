troupe_test(base base_test.cpp LINK troupe_base)

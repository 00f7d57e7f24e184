troupe_test(plan search_test.cpp LINK troupe_plan)

troupe_test(wire wire_test.cpp LINK troupe_wire)

# library/ is the shared library, which has a logger of its own that the program must not get.
troupe_folder(USES simulator CAF serve.cpp EXCEPT ^library/)
add_subdirectory(library)

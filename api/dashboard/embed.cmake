# Writes to OUTPUT the definition of `page_files()`, which holds the text of FILES.
set(entries "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(READ ${path} content)
  string(APPEND entries "{\"${name}\", R\"embedded(${content})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"api/dashboard/page_files.hpp\"
std::span<const troupe::page_file> troupe::page_files() {
static constexpr page_file files[] = {
${entries}};
return files;
}
")

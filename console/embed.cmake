# Usage: cmake -P embed.cmake OUTPUT FILE...
# Writes each text file as a C++ string, named after it.
math(EXPR last "${CMAKE_ARGC} - 1")
foreach(index RANGE 4 ${last})
  cmake_path(GET CMAKE_ARGV${index} FILENAME name)
  string(MAKE_C_IDENTIFIER ${name} name)
  file(READ ${CMAKE_ARGV${index}} text)
  string(APPEND all "constexpr char ${name}[] = R\"embedded(${text})embedded\";\n")
endforeach()
file(WRITE ${CMAKE_ARGV3} "${all}")

# Usage: cmake -P fetch.cmake DIRECTORY
# Installs the packages of package-lock.json in DIRECTORY, unless they are there, and gathers their licences.
set(directory ${CMAKE_ARGV3})
set(modules ${directory}/node_modules)
set(lock_file ${CMAKE_CURRENT_LIST_DIR}/package-lock.json)

file(SHA256 ${lock_file} hash)
if(NOT EXISTS ${modules}/.${hash})
  file(MAKE_DIRECTORY ${directory})
  foreach(name package.json package-lock.json)
    file(COPY_FILE ${CMAKE_CURRENT_LIST_DIR}/${name} ${directory}/${name})
  endforeach()
  # With --prefix, npm would look for its global configuration there and miss the host's registry and proxy.
  execute_process(COMMAND npm ci --ignore-scripts --prefer-offline --no-audit --no-fund --no-update-notifier --loglevel=error
                  WORKING_DIRECTORY ${directory} OUTPUT_QUIET RESULT_VARIABLE result)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "npm could not fetch the web console's packages (${result}). The build needs npm, and a registry "
                        "that has the packages of console/package-lock.json. Check `npm config get registry` and "
                        "`npm config get https-proxy`, and build again.")
  endif()
  file(TOUCH ${modules}/.${hash})
endif()

set(text "Berth's web console contains these packages, unchanged but for minifying.\n")
string(APPEND text "To get the source code of one, run `npm pack NAME@VERSION`.\n")
string(APPEND text "Parts of @xterm/xterm are Copyright (c) Microsoft Corporation, also under the MIT licence.\n")
file(GLOB manifests ${modules}/*/package.json ${modules}/@*/*/package.json)
foreach(manifest ${manifests})
  file(READ ${manifest} json)
  string(JSON name GET "${json}" name)
  string(JSON version GET "${json}" version)
  file(GLOB_RECURSE licences RELATIVE ${modules}/${name} ${modules}/${name}/LICENSE* ${modules}/${name}/AUTHORS)
  if(NOT licences)
    message(FATAL_ERROR "${name} has no licence file")
  endif()
  foreach(licence ${licences})
    file(READ ${modules}/${name}/${licence} terms)
    string(APPEND text "\n==== ${name}@${version}: ${licence}\n\n${terms}")
  endforeach()
endforeach()
# noVNC's DES cipher has terms of its own, in the comment that opens it.
file(READ ${modules}/@novnc/novnc/core/crypto/des.js source)
string(FIND "${source}" "*/" end)
string(SUBSTRING "${source}" 0 ${end} terms)
file(WRITE ${directory}/copyright.console "${text}\n==== @novnc/novnc: core/crypto/des.js\n\n${terms}*/\n")

# One library per directory. Each may use only those after it in docs/architecture.md.
function(berth_library directory)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  cmake_path(GET directory FILENAME name)
  file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/${directory} CONFIGURE_DEPENDS ${directory}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "^(main\\.cpp|qemu/qemu_shim\\.cpp|sanitizer_options\\.cpp|codec/.*)$")
  list(TRANSFORM sources PREPEND ${directory}/)
  add_library(berth_${name} STATIC ${sources})
  target_link_libraries(berth_${name} PUBLIC ${ARG_USES})
  target_precompile_headers(berth_${name} REUSE_FROM berth_asio)
endfunction()

# Asio's implementation is compiled once, and the heavy headers are precompiled.
add_compile_definitions(BOOST_ASIO_SEPARATE_COMPILATION BOOST_ASIO_NO_TS_EXECUTORS SPDLOG_COMPILED_LIB SPDLOG_FMT_EXTERNAL)
add_compile_options("SHELL:-Xclang -fno-pch-timestamp")
file(CONFIGURE OUTPUT asio.cpp CONTENT "#include <boost/asio/impl/src.hpp>\n")
add_library(berth_asio STATIC ${CMAKE_CURRENT_BINARY_DIR}/asio.cpp)
target_compile_definitions(berth_asio INTERFACE BOOST_ASIO_SEPARATE_COMPILATION BOOST_ASIO_NO_TS_EXECUTORS)
target_precompile_headers(berth_asio PRIVATE <algorithm> <chrono> <deque> <filesystem> <functional> <map> <optional>
                          <set> <boost/asio/awaitable.hpp> <boost/asio/any_io_executor.hpp> <boost/describe.hpp>
                          <boost/json/value.hpp> <boost/mp11/algorithm.hpp>)

berth_library(base USES berth_asio Boost::json OpenSSL::Crypto ${SPDLOG_LIBRARY} ${FMT_LIBRARY})
# Static, for the agent. The part that reads and writes tars needs only the decompressors.
set(tar_libraries -l:libarchive.a -l:libzstd.a -l:liblzma.a -l:libbz2.a -lz)
berth_library(archive USES berth_base ${tar_libraries})
berth_library(model USES berth_base PkgConfig::libidn2)
berth_library(channel USES berth_model)
berth_library(gateway/codec USES berth_channel PkgConfig::ldns PkgConfig::zlib)
berth_library(gateway USES berth_codec OpenSSL::SSL PkgConfig::libnghttp2 PkgConfig::libseccomp)
berth_library(vmm USES berth_codec berth_storage PkgConfig::libxxhash)
berth_library(http USES berth_base OpenSSL::SSL Boost::url PkgConfig::libcurl)
berth_library(aws USES berth_http -l:libpugixml.a)
berth_library(storage USES berth_model berth_aws -l:libzstd.a)
berth_library(network USES berth_channel PkgConfig::libnftables PkgConfig::libmnl)
berth_library(credentials USES berth_codec berth_network berth_aws)
berth_library(worker USES berth_network berth_storage berth_vmm)
berth_library(store USES berth_model SQLite::SQLite3 PkgConfig::libpq)
berth_library(cluster USES berth_channel berth_http)
berth_library(control USES berth_credentials berth_cluster berth_store berth_storage berth_network berth_vmm PkgConfig::prometheus-cpp-core)
berth_library(api USES berth_codec berth_control berth_http)
berth_library(server USES berth_api berth_worker OpenSSL::SSL)
berth_library(cli USES berth_server berth_archive)

# Makes PATH.inc, which defines NAME_json as the text of PATH.json.
function(embed_json target path)
  cmake_path(GET path FILENAME name)
  file(READ ${path}.json text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path}.json)
  file(CONFIGURE OUTPUT generated/${path}.inc CONTENT "constexpr const char* @name@_json = R\"json(@text@)json\";\n" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()
embed_json(berth_api api/core/schemas)
embed_json(berth_cli cli/mcp/tools)
embed_json(berth_cli cli/mcp/desktop_tools)

find_program(ESBUILD esbuild REQUIRED)
set(console ${PROJECT_SOURCE_DIR}/console)
set(bundle ${CMAKE_CURRENT_BINARY_DIR}/generated/console)
set(embedded_console ${CMAKE_CURRENT_BINARY_DIR}/generated/api/console_files.inc)
file(GLOB_RECURSE console_files CONFIGURE_DEPENDS ${console}/*)
# The distributions' xterm.js is too old, so the console's libraries come from npm.
set(npm ${PROJECT_BINARY_DIR}/npm)
add_custom_command(OUTPUT ${embedded_console} DEPENDS ${console_files} VERBATIM
  COMMAND ${CMAKE_COMMAND} -P ${console}/fetch.cmake ${npm}
  COMMAND ${CMAKE_COMMAND} -E env NODE_PATH=${npm}/node_modules ${ESBUILD} ${console}/main.ts ${console}/main.css
          ${console}/screen/screen.ts --entry-names=[name] --bundle --minify --format=esm --target=es2022
          --log-level=warning --outdir=${bundle}
  COMMAND ${CMAKE_COMMAND} -P ${console}/embed.cmake ${embedded_console} ${console}/index.html ${console}/icon.svg
          ${bundle}/main.js ${bundle}/main.css ${console}/screen/screen.html ${bundle}/screen.js)
target_sources(berth_api PRIVATE ${embedded_console})

set(templates ${PROJECT_SOURCE_DIR}/templates)
file(GLOB built_in_files CONFIGURE_DEPENDS LIST_DIRECTORIES false RELATIVE ${templates} ${templates}/*/*)
foreach(name ${built_in_files})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${templates}/${name})
  file(READ ${templates}/${name} text)
  string(APPEND embedded "{\"${name}\", R\"file(${text})file\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/control/built_in_files.inc @ONLY
     CONTENT "constexpr std::pair<std::string_view, std::string_view> built_in_files[] = {\n@embedded@};\n")
target_include_directories(berth_control PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

add_executable(berth cli/main.cpp base/sanitizer_options.cpp)
target_link_libraries(berth PRIVATE berth_cli)

add_executable(berth-gateway gateway/main.cpp base/sanitizer_options.cpp)
target_link_libraries(berth-gateway PRIVATE berth_gateway)

# The agent is static, so it takes only those parts of the libraries that need no shared one.
file(GLOB_RECURSE guest_sources CONFIGURE_DEPENDS guest/*.cpp archive/*.cpp)
add_executable(berth-guest ${guest_sources} channel/frame.cpp channel/messages.cpp base/error.cpp base/ids.cpp
               base/fs/files.cpp base/process/interface.cpp base/random.cpp base/reason.cpp base/record.cpp
               base/text.cpp base/time.cpp model/file_mode.cpp model/words.cpp model/templates/ignore_rules.cpp)
target_link_libraries(berth-guest PRIVATE Boost::json ${tar_libraries} -l:libnettle.a)
target_compile_options(berth-guest PRIVATE -fno-sanitize=all)
target_link_options(berth-guest PRIVATE -fno-sanitize=all -static -s)

set(bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_custom_command(OUTPUT ${bin}/berth-guest.cpio DEPENDS berth-guest VERBATIM
  COMMAND sh -c "install -m 755 \"$1\" init && touch -d @0 init && echo init | cpio --quiet --reproducible -o -H newc -R 0:0 -O \"$2\""
          sh $<TARGET_FILE:berth-guest> ${bin}/berth-guest.cpio)
configure_file(../templates/build-root ${bin}/berth-build-base COPYONLY)

add_library(berth-qemu-shim MODULE vmm/qemu/qemu_shim.cpp)
set_target_properties(berth-qemu-shim PROPERTIES PREFIX "")
target_compile_options(berth-qemu-shim PRIVATE -fno-sanitize=all -fno-exceptions)
target_link_options(berth-qemu-shim PRIVATE -fno-sanitize=all -nostdlib++)

add_custom_target(programs DEPENDS berth-qemu-shim ${bin}/berth-guest.cpio berth-gateway berth)

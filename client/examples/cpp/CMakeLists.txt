cmake_minimum_required(VERSION 3.16)
project(stepwire_example CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(PkgConfig REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++ protobuf)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

get_filename_component(PROTO_ROOT ../../../protos ABSOLUTE)
set(PROTOS ${PROTO_ROOT}/stepwire/v1/episode.proto ${PROTO_ROOT}/stepwire/v1/environment.proto)
set(STUBS stepwire/v1/episode.pb.cc stepwire/v1/environment.pb.cc stepwire/v1/environment.grpc.pb.cc)
add_custom_command(
  OUTPUT ${STUBS}
  COMMAND ${PROTOC} -I ${PROTO_ROOT} --cpp_out . --grpc_out . --plugin=protoc-gen-grpc=${GRPC_PLUGIN} ${PROTOS}
  DEPENDS ${PROTOS})

add_executable(stepwire_example main.cc play.cc ${STUBS})
target_include_directories(stepwire_example PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(stepwire_example PRIVATE PkgConfig::GRPC)
set_source_files_properties(main.cc play.cc PROPERTIES COMPILE_OPTIONS "-Wall;-Wextra")

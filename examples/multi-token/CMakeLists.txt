cmake_minimum_required(VERSION 3.22)
project(MultiToken LANGUAGES CXX)

find_package(Plait REQUIRED)

add_executable(multi_token multi_token.cpp)
target_link_libraries(multi_token PRIVATE Plait::plait)

cmake_minimum_required(VERSION 3.22)
project(Palm LANGUAGES CXX)

find_package(Plait REQUIRED)

add_executable(palm palm.cpp)
target_link_libraries(palm PRIVATE Plait::plait)

cmake_minimum_required(VERSION 3.22)
project(Roberta LANGUAGES CXX)

find_package(Plait REQUIRED)

add_executable(roberta main.cpp roberta.cpp schedule.cpp hugging_face.cpp)
target_link_libraries(roberta PRIVATE Plait::plait)

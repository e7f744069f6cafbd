# What `cmake --install` and `cpack` deliver: the program, its plug-ins, and one shared library
# with the public headers, for programs that add their own models.

include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

# Being shared, it keeps MPI and the other libraries out of its users' builds.
add_library(plait_library SHARED)
add_library(Plait::plait ALIAS plait_library)
target_link_libraries(plait_library PRIVATE plait_launcher)
target_compile_features(plait_library PUBLIC cxx_std_20)
set_target_properties(plait_library PROPERTIES OUTPUT_NAME plait EXPORT_NAME plait)
# A wheel cannot hold links, and would have the library twice.
if(NOT SKBUILD)
  set_target_properties(plait_library PROPERTIES
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
foreach(folder core models schedules launcher)
  # Whole, because a public function need not be one that the program itself calls.
  target_sources(plait_library PRIVATE $<TARGET_OBJECTS:plait_${folder}>)
  target_include_directories(plait_library INTERFACE
                             $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${folder}/include>)
  install(DIRECTORY ${folder}/include/ DESTINATION include)
endforeach()

# Everything but the tests.
add_custom_target(product)
add_dependencies(product plait plait_library)
if(TARGET plait-parquet)
  add_dependencies(plait plait-parquet)
endif()

# Clusters keep MPI and CUDA outside the loader's path.
set_target_properties(plait plait_library PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS plait DESTINATION bin)
install(TARGETS plait_library EXPORT Plait DESTINATION lib INCLUDES DESTINATION include)
get_property(cuda_libraries GLOBAL PROPERTY PLAIT_CUDA_LIBRARIES)
if(cuda_libraries)
  add_dependencies(product ${cuda_libraries})
  install(TARGETS ${cuda_libraries} DESTINATION lib/plait COMPONENT cuda)
endif()
# CMake would otherwise pad the library path with empty entries, to make room for the installed one.
# To the loader, an empty entry is the current folder.
set_target_properties(plait plait_library ${cuda_libraries} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

install(EXPORT Plait NAMESPACE Plait:: FILE PlaitConfig.cmake DESTINATION lib/cmake/Plait)
write_basic_package_version_file(PlaitConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/PlaitConfigVersion.cmake DESTINATION lib/cmake/Plait)
install(DIRECTORY configs examples DESTINATION share/plait USE_SOURCE_PERMISSIONS
        REGEX "/(build|runs|__pycache__)$" EXCLUDE)
install(DIRECTORY docs DESTINATION share/doc/plait)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION share/doc/plait OPTIONAL)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Plait project" CACHE STRING "The Debian package's maintainer")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME plait)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The plait program, and the library for adding models to it.")
set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS openmpi-bin)
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
# NVIDIA's libraries often come from outside the package manager, so none is asked for.
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The CUDA plug-in.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "plait (= ${PROJECT_VERSION})")
include(CPack)

# The compiler and the libraries that Plait builds with, for a system where you have no root.
# pip brings the rest. See docs/install.md.
name: plait
channels: [conda-forge, nodefaults]
dependencies:
  - python>=3.10
  - pip
  - c-compiler
  - cxx-compiler
  - cmake
  - ninja
  - pkg-config
  - cli11
  - eigen
  - fmt
  - libcurl
  - libutf8proc
  - libzip
  - nlohmann_json
  - openssl
  - pcre2
  - xxhash
  - yaml-cpp
  - zlib
  - zstd

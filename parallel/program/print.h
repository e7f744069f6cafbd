#pragma once

#include <string>

#include "parallel/program/program.h"

namespace plait {

// One numbered line per instruction of a program whose memory is planned. A tensor is named by the
// kind of its memory and its offset in bytes there.
std::string to_string(const Program& program);

}  // namespace plait

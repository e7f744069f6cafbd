#pragma once

#include "launcher/generation/chat.h"

namespace plait {

// Collective. Takes each line of standard input as a turn of the user's, and prints the replies.
void converse(Chat& chat, bool as_json, World& world);

}  // namespace plait

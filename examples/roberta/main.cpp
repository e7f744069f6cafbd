#include <plait/main.h>

#include "roberta.h"

int main(int argc, char** argv) {
  return plait::run_main(argc, argv, {.models = {roberta::model_type()}});
}

#include "commands.h"

const lk_command lk_commands[] = {
    {0},
};

#include "commands.h"

const lk_command lk_commands[] = {
    {"hash", lk_command_hash, "PATH...", 1, SIZE_MAX,
     "algorithm compatible format cache jobs max-pixels decode-memory",
     "print each picture's hash",
     "Prints a line a picture: its hash, its quality from 0 to 100, and its path. PATH is a\n"
     "file, a folder, or a tar or zip archive. The default algorithm is phash."},
    {0},
};

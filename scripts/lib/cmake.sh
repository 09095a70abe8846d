# shellcheck shell=bash
# Configures and builds with CMake.

# build SOURCE FOLDER [CMAKE OPTION...]
build() {
    local source=$1 folder=$2
    shift 2
    say "Building in $folder"
    cmake -S "$source" -B "$folder" --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF \
        -DCMAKE_TARGET_MESSAGES=OFF "$@" >&2
    cmake --build "$folder" --parallel "$(nproc)" >&2
}

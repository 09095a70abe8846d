# cmake -DINPUT=FILE -DOUTPUT=FILE -P Embed.cmake writes a file's bytes as a C initialiser list.
file(READ ${INPUT} digits HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
file(WRITE ${OUTPUT} "${bytes}\n")

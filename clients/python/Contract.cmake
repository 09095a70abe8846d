# cmake -DINPUT=FILE -DOUTPUT=FILE -P Contract.cmake writes protoc's descriptors as a Python module.
file(READ ${INPUT} digits HEX)
file(WRITE ${OUTPUT} "# Generated from lookalike.proto.\nDESCRIPTORS = bytes.fromhex(\"${digits}\")\n")

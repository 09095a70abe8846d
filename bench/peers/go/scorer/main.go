// Scorer is Lookalike's Scorer for thumbnails and hashes, on grpc-go and net/http.
package main

import (
	"encoding/binary"
	"flag"
	"log"
	"os"
	"slices"
	"strconv"

	"lookalike.invalid/peers/internal/serving"
)

// readRecords calls add with each record of the file, if one is named.
func readRecords(path string, size int, add func(record []byte)) {
	if path == "" {
		return
	}
	content, err := os.ReadFile(path)
	if err != nil {
		log.Fatal(err)
	}
	if len(content)%size != 0 {
		log.Fatalf("%s is %d bytes; it must be a multiple of %d", path, len(content), size)
	}
	for record := range slices.Chunk(content, size) {
		add(record)
	}
}

func load(references, hashes string) *index {
	loaded := newIndex()
	add := func(hash uint64) { loaded.add(strconv.Itoa(len(loaded.hashes)), hash) }
	readRecords(references, side*side, func(pixels []byte) { add(phash((*thumbnail)(pixels))) })
	readRecords(hashes, 8, func(word []byte) { add(binary.LittleEndian.Uint64(word)) })
	return loaded
}

func main() {
	log.SetFlags(0)
	listen := flag.String("listen", serving.AnyLoopbackPort, "serve gRPC here")
	httpAddress := flag.String("http", "", "also serve HTTP here")
	references := flag.String("references", "", "a file of 4096-byte thumbnails")
	hashes := flag.String("hashes", "", "a file of little-endian 64-bit hashes")
	answerOnly := flag.Bool("answer-only", false, "give a fixed reply")
	threads := flag.Int("threads", 0, "default: the usable CPUs")
	flag.Parse()

	s := &scorer{index: load(*references, *hashes), answerOnly: *answerOnly}
	serving.Run(*threads, func() {
		if *httpAddress != "" {
			serving.Start("HTTP on", *httpAddress, serving.Post("/v1/score", s.serveHTTP).Serve)
		}
		serving.Start("listening on", *listen, newGRPCServer(s).Serve)
	})
}

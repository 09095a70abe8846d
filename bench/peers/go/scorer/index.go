package main

import (
	"math/bits"
	"strings"
)

const hashBits = 64

// index holds no pointer for each reference, so the collector has nothing in it to scan.
type index struct {
	hashes []uint64
	// All the ids end to end, and the offsets that lie between them.
	ids      strings.Builder
	idBounds []int
}

type neighbour struct {
	position, distance int
}

func newIndex() *index {
	return &index{idBounds: []int{0}}
}

func (x *index) add(id string, hash uint64) {
	x.hashes = append(x.hashes, hash)
	x.ids.WriteString(id)
	x.idBounds = append(x.idBounds, x.ids.Len())
}

func (x *index) id(position int) string {
	return x.ids.String()[x.idBounds[position]:x.idBounds[position+1]]
}

// skip counts the leading hashes that are at least bound away. The compiler does not unroll
// loops, and keeps this one in registers only while it is a function of its own.
//
//go:noinline
func skip(hashes []uint64, query uint64, bound int) int {
	at := 0
	for ; at+4 <= len(hashes); at += 4 {
		four := (*[4]uint64)(hashes[at : at+4])
		if bits.OnesCount64(four[0]^query) < bound || bits.OnesCount64(four[1]^query) < bound ||
			bits.OnesCount64(four[2]^query) < bound || bits.OnesCount64(four[3]^query) < bound {
			break
		}
	}
	for at < len(hashes) && bits.OnesCount64(hashes[at]^query) >= bound {
		at++
	}
	return at
}

// nearest finds up to count, nearest first, in the room given. A tie goes to the earlier.
func (x *index) nearest(query uint64, count, radius int, room []neighbour) []neighbour {
	found, bound := room[:0], radius+1
	for position := 0; ; position++ {
		position += skip(x.hashes[position:], query, bound)
		if position == len(x.hashes) {
			return found
		}
		distance := bits.OnesCount64(x.hashes[position] ^ query)
		found = append(found[:min(len(found), count-1)], neighbour{position, distance})
		for at := len(found) - 1; at > 0 && found[at-1].distance > distance; at-- {
			found[at-1], found[at] = found[at], found[at-1]
		}
		if len(found) == count {
			bound = found[count-1].distance
		}
	}
}

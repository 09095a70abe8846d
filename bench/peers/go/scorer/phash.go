package main

import (
	"math"
	"slices"
	"sync"
)

const (
	side = 64
	half = side / 2
	// The frequencies that are kept, on each axis.
	kept = 8
	// Output o of a line reads this many inputs, from 2*o - margin.
	taps   = 12
	margin = 5
	// Pillow's fixed point.
	precision = 22
	// The filter overshoots both ways. This keeps every sum positive, and within 32 bits.
	bias = 256
	// The bias and the rounding, for each half of a word.
	start = (bias<<precision + 1<<(precision-1)) * (1<<32 + 1)
	// A coefficient this near to the median counts as equal to it.
	tie = 1e-6
)

type thumbnail = [side * side]byte

// workspace is pooled: on the stack, it would enlarge the goroutine of every open stream.
type workspace struct {
	// Two lines, one in each half of a word, between margins of zeros.
	lines        [side + 2*margin]uint64
	halves       [2][half]byte
	narrow       [half][side]byte
	vertical     [kept][half]float64
	coefficients [kept * kept]float64
	ordered      [kept * kept]float64
}

var (
	workspaces = sync.Pool{New: func() any { return new(workspace) }}
	weights    = makeWeights()
	clamped    = makeClamped()
	cosines    = makeCosines()
)

func sinc(x float64) float64 {
	return math.Sin(math.Pi*x) / (math.Pi * x)
}

func lanczos(tap int) float64 {
	offset := (float64(tap-margin) - 0.5) / 2
	return sinc(offset) * sinc(offset/3)
}

// makeWeights goes by output, then by tap. The filter is symmetric, so one weight serves two taps,
// also at the borders, where what lies outside the picture is read as zero.
func makeWeights() (table [half][taps / 2]uint64) {
	for output := range table {
		total := 0.0
		for tap := range taps {
			if x := 2*output - margin + tap; 0 <= x && x < side {
				total += lanczos(tap)
			}
		}
		for tap := range table[output] {
			table[output][tap] = uint64(int64(math.Round(lanczos(tap) / total * (1 << precision))))
		}
	}
	return table
}

func makeClamped() (table [1 << (32 - precision)]byte) {
	for biased := range table {
		table[biased] = byte(min(max(biased-bias, 0), 255))
	}
	return table
}

// makeCosines covers the first half of a line. The second mirrors it.
func makeCosines() (table [kept][half / 2]float64) {
	for u := range table {
		for x := range table[u] {
			table[u][x] = 2 * math.Cos(math.Pi*float64(u*(2*x+1))/side)
		}
	}
	return table
}

// halve resizes two lines into w.halves. Go does not vectorise, but one 64-bit multiplication can
// serve both.
func (w *workspace) halve(first, second *[side]byte) {
	for x := range side {
		w.lines[margin+x] = uint64(first[x]) | uint64(second[x])<<32
	}
	for o := range half {
		p, k := (*[taps]uint64)(w.lines[2*o:2*o+taps]), &weights[o]
		sums := start + k[0]*(p[0]+p[11]) + k[1]*(p[1]+p[10]) + k[2]*(p[2]+p[9]) +
			k[3]*(p[3]+p[8]) + k[4]*(p[4]+p[7]) + k[5]*(p[5]+p[6])
		w.halves[0][o] = clamped[uint32(sums)>>precision]
		w.halves[1][o] = clamped[sums>>(32+precision)]
	}
}

// transform gives the lowest frequencies of a line's DCT-II.
func transform[T byte | float64](line *[half]T) (output [kept]float64) {
	var s0, s1, s2, s3, s4, s5, s6, s7 float64
	for x := range half / 2 {
		near, far := float64(line[x]), float64(line[half-1-x])
		even, odd := near+far, near-far
		s0 += cosines[0][x] * even
		s1 += cosines[1][x] * odd
		s2 += cosines[2][x] * even
		s3 += cosines[3][x] * odd
		s4 += cosines[4][x] * even
		s5 += cosines[5][x] * odd
		s6 += cosines[6][x] * even
		s7 += cosines[7][x] * odd
	}
	return [kept]float64{s0, s1, s2, s3, s4, s5, s6, s7}
}

// selectNth moves the nth smallest value to values[n], with none larger before it.
func selectNth(values []float64, n int) {
	for low, high := 0, len(values)-1; low < high; {
		pivot, left, right := values[n], low, high
		for left <= right {
			for values[left] < pivot {
				left++
			}
			for values[right] > pivot {
				right--
			}
			if left <= right {
				values[left], values[right] = values[right], values[left]
				left, right = left+1, right-1
			}
		}
		if right < n {
			low = left
		}
		if n < left {
			high = right
		}
	}
}

func (w *workspace) bitsAboveMedian() (bits uint64) {
	const middle = kept * kept / 2
	w.ordered = w.coefficients
	selectNth(w.ordered[:], middle)
	limit := (slices.Max(w.ordered[:middle])+w.ordered[middle])/2 + tie
	for _, coefficient := range &w.coefficients {
		var bit uint64
		if coefficient > limit {
			bit = 1
		}
		bits = bits<<1 | bit
	}
	return bits
}

// phash keeps the picture by columns after the first pass, so that every pass reads along a line.
func phash(pixels *thumbnail) uint64 {
	w := workspaces.Get().(*workspace)
	defer workspaces.Put(w)
	for y := 0; y < side; y += 2 {
		w.halve((*[side]byte)(pixels[y*side:]), (*[side]byte)(pixels[(y+1)*side:]))
		for x := range half {
			w.narrow[x][y], w.narrow[x][y+1] = w.halves[0][x], w.halves[1][x]
		}
	}
	for x := 0; x < half; x += 2 {
		w.halve(&w.narrow[x], &w.narrow[x+1])
		first, second := transform(&w.halves[0]), transform(&w.halves[1])
		for u := range kept {
			w.vertical[u][x], w.vertical[u][x+1] = first[u], second[u]
		}
	}
	for u := range kept {
		*(*[kept]float64)(w.coefficients[u*kept:]) = transform(&w.vertical[u])
	}
	return w.bitsAboveMedian()
}

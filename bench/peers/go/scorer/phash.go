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
	// The outputs at each end of a line that lose taps to the border.
	edge = 3
	// Pillow's fixed point.
	precision = 22
	rounding  = 1 << (precision - 1)
	// A coefficient this near to the median counts as equal to it.
	tie = 1e-6
)

type thumbnail = [side * side]byte

// workspace is pooled: on the stack, it would enlarge the goroutine of every open stream.
type workspace struct {
	narrow       [half][side]byte
	small        [half][half]byte
	vertical     [kept][half]float64
	coefficients [kept * kept]float64
	ordered      [kept * kept]float64
}

var (
	workspaces  = sync.Pool{New: func() any { return new(workspace) }}
	edgeWeights = [edge][taps]int32{weightsOf(0), weightsOf(1), weightsOf(2)}
	cosines     = makeCosines()
)

func sinc(x float64) float64 {
	return math.Sin(math.Pi*x) / (math.Pi * x)
}

// weightsOf gives the Lanczos weights of an output near the start of a line, by input.
func weightsOf(output int) (weights [taps]int32) {
	var exact [taps]float64
	total := 0.0
	for x := range 2*output - margin + taps {
		offset := (float64(x-2*output) - 0.5) / 2
		exact[x] = sinc(offset) * sinc(offset/3)
		total += exact[x]
	}
	for x, weight := range exact {
		weights[x] = int32(math.Round(weight / total * (1 << precision)))
	}
	return weights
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

func toPixel(sum int32) byte {
	return byte(min(max((sum+rounding)>>precision, 0), 255))
}

// inner filters away from the borders, where the weights are constant and symmetric.
func inner(p *[taps]byte) int32 {
	return 15473*(int32(p[0])+int32(p[11])) + 63150*(int32(p[1])+int32(p[10])) -
		142601*(int32(p[2])+int32(p[9])) - 279497*(int32(p[3])+int32(p[8])) +
		568350*(int32(p[4])+int32(p[7])) + 1872276*(int32(p[5])+int32(p[6]))
}

func halve(line *[side]byte, output *[half]byte) {
	for o := range edgeWeights {
		var first, last int32
		for x, weight := range edgeWeights[o][:2*o-margin+taps] {
			first += weight * int32(line[x])
			last += weight * int32(line[side-1-x])
		}
		output[o], output[half-1-o] = toPixel(first), toPixel(last)
	}
	for o := edge; o < half-edge; o++ {
		output[o] = toPixel(inner((*[taps]byte)(line[2*o-margin:])))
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
	var row [half]byte
	for y := range side {
		halve((*[side]byte)(pixels[y*side:]), &row)
		for x, pixel := range &row {
			w.narrow[x][y] = pixel
		}
	}
	for x := range half {
		halve(&w.narrow[x], &w.small[x])
		for u, coefficient := range transform(&w.small[x]) {
			w.vertical[u][x] = coefficient
		}
	}
	for u := range kept {
		*(*[kept]float64)(w.coefficients[u*kept:]) = transform(&w.vertical[u])
	}
	return w.bitsAboveMedian()
}

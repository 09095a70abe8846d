package testbed

import "fmt"

// A Recipe describes a picture as vectors/README.md does.
type Recipe struct{ Seed, Width, Height, Channels, Cell, Contrast int }

// Photo is a file that looks like no other seed's.
func Photo(seed int) []byte { return Recipe{seed, 64, 64, 1, 8, 255}.File() }

// Samples run row by row.
func (r Recipe) Samples() []byte {
	random := func(n int) int {
		z := uint64(r.Seed) + uint64(n+1)*0x9e3779b97f4a7c15
		z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		return int(z >> 56)
	}
	samples := make([]byte, r.Width*r.Height*r.Channels)
	for i := range samples {
		x, y, c := i/r.Channels%r.Width, i/r.Channels/r.Width, i%r.Channels
		cell := (y/r.Cell*r.Width+x/r.Cell)*r.Channels + c
		samples[i] = byte((3*random(2*cell) + random(2*i+1)) * r.Contrast / 1020)
	}
	return samples
}

// File is the picture as a PNM file.
func (r Recipe) File() []byte {
	header := fmt.Appendf(nil, "P%d %d %d 255\n", 5+r.Channels/3, r.Width, r.Height)
	return append(header, r.Samples()...)
}

package main

const (
	bestQuality  = 100
	qualityScale = 90
)

// What a pair of neighbours adds, by their difference plus 255.
var gradients = makeGradients()

func makeGradients() (table [511]byte) {
	for at := range table {
		table[at] = byte(max(at-255, 255-at) * 100 / 255)
	}
	return table
}

// quality is PDQ's measure of how much detail a picture has.
func quality(pixels *thumbnail) uint32 {
	var total uint32
	above := (*[side]byte)(pixels[:])
	for y := range side {
		row := (*[side]byte)(pixels[y*side:])
		left := row[0]
		for x, pixel := range row {
			total += uint32(gradients[255+int(pixel)-int(left)])
			total += uint32(gradients[255+int(pixel)-int(above[x])])
			left = pixel
		}
		if total >= bestQuality*qualityScale {
			return bestQuality
		}
		above = row
	}
	return total / qualityScale
}

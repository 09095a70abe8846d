package lookalike

// A Picture is what is scored or stored. Make one with [Image], [Thumbnail] or [Hash]. Its bytes are
// not copied, so leave them alone until the call has returned, or the stream's yield has.
type Picture struct {
	form    form
	content []byte
	hash    string
}

type form int

const (
	formImage form = iota + 1
	formThumbnail
	formHash
)

// Image is the bytes of an image file, such as a JPEG. The server tells the format from them.
func Image(file []byte) Picture { return Picture{form: formImage, content: file} }

// Thumbnail is 64 x 64 grey pixels, row by row: the Pix of an image.Gray of that size.
func Thumbnail(pixels []byte) Picture { return Picture{form: formThumbnail, content: pixels} }

// Hash is a hash of the collection's algorithm, in hex.
func Hash(digits string) Picture { return Picture{form: formHash, hash: digits} }

// Hash returns the hex digits of a picture that is a hash, as every stored one is, or else "".
func (p Picture) Hash() string { return p.hash }

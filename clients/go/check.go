package lookalike

import (
	"math"
	"time"
	"unicode/utf8"
)

// A checker refuses the values that the contract's fields cannot carry. The server judges the rest.
// It keeps the first fault.
type checker struct{ fault *Error }

func (c *checker) fail(reason, format string, values ...any) {
	if c.fault == nil {
		c.fault = invalid(reason, format, values...)
	}
}

func (c *checker) text(value, reason, what string) string {
	if !utf8.ValidString(value) {
		c.fail(reason, "the %s %.80q is not UTF-8", what, value)
	}
	return value
}

func (c *checker) id(id string) string { return c.text(id, "bad_id", "id") }

func (c *checker) hash(digits string) string { return c.text(digits, "bad_hash", "hash") }

func (c *checker) collection(name string) string {
	return c.text(name, "bad_collection_name", "collection name")
}

func (c *checker) count(value int, reason, what string) uint32 {
	if value < 0 || int64(value) > math.MaxUint32 {
		c.fail(reason, "%s is %d, which is out of range", what, value)
	}
	return uint32(value)
}

// units rounds up, since 0 would mean for ever.
func (c *checker) units(value, unit time.Duration, most uint64, what string) uint64 {
	units := uint64(value / unit)
	if value%unit > 0 {
		units++
	}
	if value < 0 || units > most {
		c.fail("bad_time", "%s is %v, which is out of range", what, value)
	}
	return units
}

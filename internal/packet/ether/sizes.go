package ether

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Sizes is a cycle of frame sizes: one size, or a mix.
type Sizes []int

// IMIX is the simple mix, 7×64, 4×594 and 1×1518, spread evenly over its cycle.
func IMIX() Sizes { return Sizes{64, 594, 64, 594, 64, 1518, 64, 594, 64, 594, 64, 64} }

// The letters a to j of RFC 6985. Its z is the largest frame at an MTU of 1500.
var genes = map[rune]int{
	'a': 64, 'b': 128, 'c': 256, 'd': 512, 'e': 1024, 'f': 1280, 'g': 1518,
	'h': 2112, 'i': 9000, 'j': 16000, 'z': 1518,
}

const maxGenome = 256

// ParseSizes reads a number of bytes, "imix", or an RFC 6985 genome.
func ParseSizes(s string) (Sizes, error) {
	s = strings.TrimSpace(s)
	if n, err := strconv.Atoi(s); err == nil {
		if n < MinFrame || n > MaxFrame {
			return nil, fmt.Errorf("a frame of %d bytes is impossible; sizes include the FCS and run from %d to %d",
				n, MinFrame, MaxFrame)
		}
		return Sizes{n}, nil
	}
	if strings.EqualFold(s, "imix") {
		return IMIX(), nil
	}
	var sizes Sizes
	for _, letter := range s {
		sizes = append(sizes, genes[letter])
	}
	if len(sizes) == 0 || len(sizes) > maxGenome || slices.Contains(sizes, 0) {
		return nil, fmt.Errorf(`%q is no frame size; give bytes, "imix", or a genome of up to %d of the small letters a to j and z`,
			s, maxGenome)
	}
	return sizes, nil
}

// Mean returns the mean size.
func (s Sizes) Mean() float64 {
	sum := 0
	for _, n := range s {
		sum += n
	}
	return float64(sum) / float64(len(s))
}

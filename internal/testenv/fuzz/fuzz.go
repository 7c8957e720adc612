// Package fuzz gives every run of the tests a short pass of fuzzing that is the
// same each time. Go's own fuzzer takes no seed.
package fuzz

import (
	"math/rand/v2"
	"slices"
	"testing"
)

const (
	mutantsOfASeed = 100
	// budget bounds the bytes of a target's mutants, and so its time.
	budget = 200 << 10
)

type pass struct {
	random *rand.Rand
	spent  int
}

var passes = map[*testing.F]*pass{}

// Add is f.Add, and adds mutants of the seed's strings and bytes too.
func Add(f *testing.F, seed ...any) {
	f.Add(seed...)
	if passes[f] == nil {
		passes[f] = &pass{random: rand.New(rand.NewPCG(1, 2))}
	}
	p := passes[f]
	for n := 0; n < mutantsOfASeed && p.spent < budget; n++ {
		mutant := slices.Clone(seed)
		for i, arg := range seed {
			switch arg := arg.(type) {
			case string:
				mutant[i] = string(p.mutate([]byte(arg)))
			case []byte:
				mutant[i] = p.mutate(slices.Clone(arg))
			}
		}
		f.Add(mutant...)
	}
}

// awkward is what parsers tend to trip over.
var awkward = []string{
	"\n", "\r\n", " ", "\t", "\x00", "\xff", "\ufeff", "-", ".", ",", "=", ":", ";", "%", "\\", `"`, "'", "[", "]", "{", "}",
	"0", "-1", "65536", "4294967296", "99999999999999999999", "1e999", "NaN", "null",
}

func (p *pass) mutate(b []byte) []byte {
	for range 1 + p.random.IntN(3) {
		from := p.random.IntN(len(b) + 1)
		to := min(len(b), from+p.random.IntN(12))
		switch p.random.IntN(5) {
		case 0:
			b = b[:from]
		case 1:
			b = slices.Delete(b, from, to)
		case 2:
			b = slices.Insert(b, p.random.IntN(len(b)+1), slices.Clone(b[from:to])...)
		case 3:
			b = slices.Replace(b, from, min(to, from+1), byte(p.random.Uint32()))
		default:
			b = slices.Replace(b, from, min(to, from+2), []byte(awkward[p.random.IntN(len(awkward))])...)
		}
	}
	p.spent += len(b) + 100
	return b
}

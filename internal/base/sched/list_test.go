package sched

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestListsSurviveARoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		cpus := slices.Sorted(slices.Values(random.Perm(40)[:1+random.IntN(39)]))
		if got := ParseList(FormatList(cpus)); !slices.Equal(got, cpus) {
			t.Fatalf("%v became %v", cpus, got)
		}
	}
}

func TestListsAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string][]int{
		"4, 0 - 2,1\n": {4, 0, 1, 2}, "": nil, "5-2": nil, "-1": nil, "0--1": nil, "1;2": nil, "1,": nil, "0-99999": nil,
	} {
		if got := ParseList(text); !slices.Equal(got, want) {
			t.Errorf("%q gives %v, want %v", text, got, want)
		}
	}
}

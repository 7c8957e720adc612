package shell

import (
	"slices"
	"testing"

	"twice/internal/testenv/fuzz"
)

func TestSplit(t *testing.T) {
	got, err := Split(` -w 1M --title "a 'b'" '' $(x);y`)
	if want := []string{"-w", "1M", "--title", "a 'b'", "", "$(x);y"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q (%v), want %q", got, err, want)
	}
	if _, err := Split(`-T "a`); err == nil {
		t.Error("an open quote passed")
	}
}

func FuzzSplit(f *testing.F) {
	fuzz.Add(f, `a "b c" 'd"'`)
	f.Fuzz(func(t *testing.T, text string) {
		words, err := Split(text)
		if length := len([]rune(text)); err == nil && len(words) > (length+1)/2 {
			t.Errorf("%q gave %q", text, words)
		}
	})
}

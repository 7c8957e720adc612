package wire

import (
	"bytes"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"twice/internal/testenv/fuzz"
)

func TestFrameIsConductors(t *testing.T) {
	got, err := Encode(TypeRun, nil, 100)
	if want := "\x00\x00\x00\x24" + `{"data":{},"type":"run","version":1}`; err != nil || string(got) != want {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestBadFrames(t *testing.T) {
	for frame, want := range map[string]string{
		"\xff\xff\xff\xff":                   "too large",
		"\x00\x00\x00\x09{}":                 "incomplete",
		"\x00\x00\x00\x02[]":                 "not a message",
		"\x00\x00\x00\x0d" + `{"version":2}`: "version 2",
		"\x00\x00\x00\x0d" + `{"version":1}`: "a result was due",
	} {
		if _, err := ReadResult(strings.NewReader(frame), 100); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", frame, err, want)
		}
	}
}

func TestOutputFitsItsMessageAndKeepsBothEnds(t *testing.T) {
	const limit = 8 << 10
	rapid.Check(t, func(t *rapid.T) {
		o := NewOutput(limit)
		all := "first"
		o.Stdout.Write([]byte(all))
		for _, unit := range rapid.SliceOfN(rapid.SampledFrom([]string{"a", "\x00", "é", "\xff", "\"", "<", "\u2028"}), 0, 6).Draw(t, "units") {
			chunk := strings.Repeat(unit, rapid.IntRange(0, limit).Draw(t, "count"))
			o.Stdout.Write([]byte(chunk))
			o.Stderr.Write([]byte(chunk))
			all += chunk
		}
		o.Stdout.Write([]byte("last"))
		r := o.Result(Step{Command: "cmd"}, Ending{Exit: rapid.IntRange(0, 1).Draw(t, "exit")})
		if _, err := Encode(TypeResult, r, limit); err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(r.Message, "first") || !strings.Contains(r.Message, "last") {
			t.Fatalf("an end is missing: %q", r.Message)
		}
		if whole := strings.Contains(r.Message, all+"last"); !whole && (r.Omitted == 0 || len(all) < limit/10) {
			t.Fatalf("%d bytes were cut, with %d said to be", len(all), r.Omitted)
		}
	})
}

func FuzzRead(f *testing.F) {
	seed, _ := Encode(TypeResult, Done, 100)
	fuzz.Add(f, seed)
	f.Fuzz(func(t *testing.T, frame []byte) {
		r, err := ReadResult(bytes.NewReader(frame), 1<<10)
		if err != nil {
			return
		}
		frame, _ = Encode(TypeResult, r, 1<<20)
		if again, err := ReadResult(bytes.NewReader(frame), 1<<20); err != nil || again != r {
			t.Errorf("%+v came back as %+v, %v", r, again, err)
		}
	})
}

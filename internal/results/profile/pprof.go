package profile

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math"
	"slices"

	pprof "github.com/google/pprof/profile"

	"twice/internal/base/fault"
)

// WritePprof writes the stacks in pprof's format, whose values are whole numbers.
func (s Stacks) WritePprof(w io.Writer, kind, unit string) error {
	mapping := &pprof.Mapping{ID: 1, HasFunctions: true}
	p := &pprof.Profile{SampleType: []*pprof.ValueType{{Type: kind, Unit: unit}}, Mapping: []*pprof.Mapping{mapping}}
	locations := map[string]*pprof.Location{}
	for _, key := range s.Keys() {
		sample := &pprof.Sample{Value: []int64{int64(min(math.Round(s[key]), 1<<62))}}
		for _, name := range slices.Backward(Frames(key)) {
			if locations[name] == nil {
				id := uint64(len(locations) + 1)
				fn := &pprof.Function{ID: id, Name: name}
				locations[name] = &pprof.Location{ID: id, Mapping: mapping, Line: []pprof.Line{{Function: fn}}}
				p.Function = append(p.Function, fn)
				p.Location = append(p.Location, locations[name])
			}
			sample.Location = append(sample.Location, locations[name])
		}
		p.Sample = append(p.Sample, sample)
	}
	return p.Write(w)
}

func gunzip(name string, data []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(r, MaxFile+1))
	}
	if err != nil {
		return nil, fault.Inputf("%s: damaged gzip data (%w); copy the file again", name, err)
	}
	if len(data) > MaxFile {
		return nil, fault.Inputf("%s: unpacks to more than the limit of %d MiB; profile for a shorter time", name, MaxFile>>20)
	}
	return data, nil
}

// decodePprof returns nil for anything else. Every pprof file has a zero byte,
// the length of the empty string that starts its string table.
func decodePprof(data []byte) *pprof.Profile {
	if bytes.IndexByte(data, 0) < 0 {
		return nil
	}
	p, err := pprof.ParseUncompressed(data)
	if err != nil || p.CheckValid() != nil || len(p.SampleType) == 0 {
		return nil
	}
	return p
}

func (f *File) readPprof(p *pprof.Profile) error {
	f.Format = "pprof"
	column, expanded := 0, 0
	for i, t := range p.SampleType {
		if f.wants(t.Type) {
			column = i
		}
	}
	for _, sample := range p.Sample {
		var frames []string
		for _, loc := range sample.Location {
			if len(loc.Line) == 0 {
				frames = append(frames, fmt.Sprintf("%#x", loc.Address))
			}
			for _, line := range loc.Line {
				frames = append(frames, line.Function.Name)
			}
			if len(frames) > MaxDepth {
				return f.tooDeep(f.Entries)
			}
		}
		expanded += textSize(frames)
		if expanded > maxExpanded {
			return f.tooLarge()
		}
		if sample.Value[column] < 0 {
			return fault.Inputf("%s: has negative values, as in a difference; give the two profiles as two files", f.Name)
		}
		f.Entries++
		f.addLeafFirst(frames, float64(sample.Value[column]))
	}
	return nil
}

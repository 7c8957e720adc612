package experiment

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"twice/internal/base/textfile"
)

// RouteFile is what dut.route_file names.
type RouteFile struct {
	Path     string
	Prefixes []netip.Prefix // sorted, each once
}

// Limits of a route file. The Internet has about 1.3 million routes in both families.
const (
	maxRouteBytes = 256 << 20
	maxListed     = 4_000_000
)

// ReadRoutes reads prefixes, one a line. A # starts a comment.
func ReadRoutes(path string) (*RouteFile, error) {
	text, err := textfile.Read(path, maxRouteBytes)
	if err != nil {
		return nil, err
	}
	f, number := &RouteFile{Path: path}, 0
	for line := range strings.Lines(string(text)) {
		number++
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		p, err := ParsePrefix(line)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s:%d: %w, one a line and with nothing beside it", path, number, err)
		case p != p.Masked():
			return nil, fmt.Errorf("%s:%d: %s has bits set beyond its length; write %s, or %s for the one host", path, number, p, p.Masked(), p.Addr())
		case len(f.Prefixes) == maxListed:
			return nil, fmt.Errorf("%s:%d: more than %d routes; keep a part of them", path, number, maxListed)
		}
		f.Prefixes = append(f.Prefixes, p)
	}
	if f.Prefixes == nil {
		return nil, fmt.Errorf(`%s has no routes; write prefixes like "198.19.4.0/24", one a line`, path)
	}
	slices.SortFunc(f.Prefixes, netip.Prefix.Compare)
	f.Prefixes = slices.Compact(f.Prefixes)
	return f, nil
}

// contents is a file that is read once, however many cases name it.
func contents[V any](dir, example string, read func(path string) (V, error)) valueType[V] {
	type outcome struct {
		value V
		err   error
	}
	name, outcomes := existing(dir, example), map[string]outcome{}
	return valueType[V]{name.schema, func(n *node) (v V, err error) {
		path, err := name.parse(n)
		if err != nil {
			return v, err
		}
		o, done := outcomes[path]
		if !done {
			o.value, o.err = read(path)
			outcomes[path] = o
		}
		return o.value, o.err
	}}
}

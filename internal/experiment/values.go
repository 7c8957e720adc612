package experiment

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"twice/internal/base/sched"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// valueType is one kind of value: how it is read, and its JSON Schema.
type valueType[V any] struct {
	schema map[string]any
	parse  func(*node) (V, error)
}

var (
	thousands  = regexp.MustCompile(`[0-9][,' ][0-9]{3}\b`)
	identifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	hostName   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$`)
	portName   = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,31}$`)
)

func typed(names ...string) map[string]any {
	if len(names) == 1 {
		return map[string]any{"type": names[0]}
	}
	return map[string]any{"type": names}
}

// worded is a value written as text, like example.
func worded[V any](example string, parse func(string) (V, error)) valueType[V] {
	return valueType[V]{typed("string"), func(n *node) (v V, err error) {
		s, ok := n.scalar.(string)
		if !ok {
			return v, fmt.Errorf("needs text in quotes, like %q, not %s", example, n.describe())
		}
		if strings.ContainsRune(s, 0) {
			return v, fmt.Errorf("holds a NUL character; remove it")
		}
		return parse(s)
	}}
}

// orNumber lets a worded value be written as a bare whole number too.
func orNumber[V any](t valueType[V]) valueType[V] {
	return valueType[V]{typed("string", "integer"), func(n *node) (V, error) {
		if i, ok := n.scalar.(int64); ok {
			n = &node{scalar: strconv.FormatInt(i, 10)}
		}
		return t.parse(n)
	}}
}

// listOf takes one value or a list of them.
func listOf[V any](t valueType[V]) valueType[[]V] {
	schema := map[string]any{"anyOf": []any{t.schema, map[string]any{"type": "array", "items": t.schema}}}
	return valueType[[]V]{schema, func(n *node) ([]V, error) {
		var values []V
		for _, item := range n.values() {
			v, err := t.parse(item)
			if err != nil {
				return nil, err
			}
			values = append(values, v)
		}
		return values, nil
	}}
}

func text(example string) valueType[string] {
	return worded(example, func(s string) (string, error) {
		if strings.TrimSpace(s) == "" {
			return "", fmt.Errorf("is empty; give text like %q, or remove the key", example)
		}
		return s, nil
	})
}

func matching(pattern *regexp.Regexp, what, example string) valueType[string] {
	return worded(example, func(s string) (string, error) {
		if !pattern.MatchString(s) {
			return "", fmt.Errorf("%q is no %s; write it like %q", clip(s), what, example)
		}
		return s, nil
	})
}

// linkName is a name that Linux can give a port, and that no firewall reads as a pattern.
func linkName() valueType[string] {
	plain := regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,14}$`)
	return worded("br-lan", func(s string) (string, error) {
		s = strings.TrimSpace(s)
		if !plain.MatchString(s) || s == "lo" || s == "all" || s == "default" {
			return "", fmt.Errorf(`%q can't name a port; give up to 15 letters, digits and marks of _.@-, like "br-lan" or "eth0"`, clip(s))
		}
		return s, nil
	})
}

// ownAddresses are those of a port, with commas between them. The first of each
// family is on the link to a tester.
func ownAddresses() valueType[[]netip.Prefix] {
	return worded("192.168.1.1/24", func(s string) (all []netip.Prefix, err error) {
		for text := range strings.SplitSeq(s, ",") {
			p, err := parseAddress(strings.TrimSpace(text))
			if err != nil {
				return nil, err
			}
			first := !slices.ContainsFunc(all, func(q netip.Prefix) bool { return Family(q) == Family(p) })
			switch a := p.Addr(); {
			case !a.IsGlobalUnicast():
				return nil, fmt.Errorf(`%s can't be a router's address; give one like "192.168.1.1/24"`, a)
			case first && p.IsSingleIP():
				return nil, fmt.Errorf(`%s leaves no room for a tester on its link; give the link's length, like "%s/%d"`, p, a, LinkBits(a))
			case p.Bits() < a.BitLen()-1 && (p == p.Masked() || a.Is4() && !p.Contains(a.Next())):
				return nil, fmt.Errorf(`%s names a whole network; give the device's own address in it, like "%s/%d"`, p, p.Masked().Addr().Next(), p.Bits())
			}
			all = append(all, p)
		}
		return all, nil
	})
}

// parseAddress reads a port's address, whose length may be left out.
func parseAddress(s string) (netip.Prefix, error) {
	p, err := ParsePrefix(s)
	if err == nil && !strings.Contains(s, "/") {
		p = netip.PrefixFrom(p.Addr(), LinkBits(p.Addr()))
	}
	return p, err
}

func oneOf(words ...string) valueType[string] {
	t := worded(words[0], func(s string) (string, error) {
		if w := strings.ToLower(strings.TrimSpace(s)); slices.Contains(words, w) {
			return w, nil
		}
		return "", fmt.Errorf("unknown value %q; %s", clip(s), offer(s, words))
	})
	t.schema = map[string]any{"enum": words}
	return t
}

func whole(least, most int) valueType[int] {
	schema := map[string]any{"type": "integer", "minimum": least, "maximum": most}
	return valueType[int]{schema, func(n *node) (int, error) {
		v, ok := n.scalar.(float64) // 1e6 is a float in TOML
		if i, isInt := n.scalar.(int64); isInt {
			v, ok = float64(i), true
		}
		if !ok || v != math.Trunc(v) {
			return 0, fmt.Errorf("needs a whole number without quotes, not %s", n.describe())
		}
		if v < float64(least) || v > float64(most) {
			return 0, fmt.Errorf("%s is impossible; give %d to %d", n.describe(), least, most)
		}
		return int(v), nil
	}}
}

// positive is a number that need not be whole.
func positive(most float64) valueType[float64] {
	schema := map[string]any{"type": "number", "minimum": 1 / most, "maximum": most}
	return valueType[float64]{schema, func(n *node) (float64, error) {
		v, _ := n.scalar.(float64)
		if i, isInt := n.scalar.(int64); isInt {
			v = float64(i)
		}
		if !(v >= 1/most && v <= most) {
			return 0, fmt.Errorf("needs a number above 0 and up to %.0f, without quotes, not %s", most, n.describe())
		}
		return v, nil
	}}
}

func boolean() valueType[bool] {
	return valueType[bool]{typed("boolean"), func(n *node) (bool, error) {
		v, ok := n.scalar.(bool)
		if !ok {
			return false, fmt.Errorf("needs true or false without quotes, not %s", n.describe())
		}
		return v, nil
	}}
}

// anything is a scalar as the text that a host gets; yes and no spell true and false.
func anything(yes, no string) valueType[string] {
	return valueType[string]{typed("string", "number", "boolean"), func(n *node) (string, error) {
		switch v := n.scalar.(type) {
		case int64:
			return strconv.FormatInt(v, 10), nil
		case float64:
			if !math.IsInf(v, 0) && !math.IsNaN(v) {
				return strconv.FormatFloat(v, 'f', -1, 64), nil
			}
		case bool:
			if v {
				return yes, nil
			}
			return no, nil
		case string:
			if !strings.ContainsRune(v, 0) {
				return v, nil
			}
		}
		return "", fmt.Errorf("needs text, a number, true or false, not %s", n.describe())
	}}
}

// verbatim is anything, except that 6.10 keeps its zero. 1e3 and 1_000 still
// become 1000, as no shell reads those.
func verbatim() valueType[string] {
	t := anything("true", "false")
	return valueType[string]{t.schema, func(n *node) (string, error) {
		if decimal.MatchString(n.typed) {
			return n.typed, nil
		}
		return t.parse(n)
	}}
}

func duration(least time.Duration) valueType[time.Duration] {
	return worded("2s", func(s string) (time.Duration, error) {
		d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(s, " ", "")))
		if err != nil {
			return 0, fmt.Errorf(`%q is no time; write it with a unit, like "500ms", "2s" or "5m"`, clip(s))
		}
		if d < least || d > MaxDuration {
			return 0, fmt.Errorf("%q is impossible; give %v to 24h", s, least)
		}
		return d, nil
	})
}

// ParsePercent reads "1.5%" as 0.015.
func ParsePercent(s string) (float64, error) {
	number, ok := strings.CutSuffix(strings.TrimSpace(s), "%")
	v, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if !ok || err != nil || !(v >= 0 && v < 100) {
		return 0, fmt.Errorf(`%q is no percentage from 0 to under 100; write it like "0.5%%"`, clip(s))
	}
	return v / 100, nil
}

func percent() valueType[float64] { return worded("1%", ParsePercent) }

// ParsePrefix reads an address or a prefix, keeping the host's bits.
func ParsePrefix(s string) (netip.Prefix, error) {
	s = strings.TrimSpace(s)
	p, err := netip.ParsePrefix(s)
	if a, addrErr := netip.ParseAddr(s); addrErr == nil && a.Zone() == "" {
		p, err = netip.PrefixFrom(a, a.BitLen()), nil
	}
	if err != nil || p.Addr().Is4In6() {
		return p, fmt.Errorf(`%q is no address or prefix; write it like "198.18.0.2", "198.18.1.0/24" or "2001:2::/64"`, clip(s))
	}
	return p, nil
}

func parseMAC(s string) (string, error) {
	mac, err := net.ParseMAC(strings.TrimSpace(s))
	if err != nil || len(mac) != 6 {
		return "", fmt.Errorf(`%q is no MAC address; write it like "02:00:00:00:00:02"`, clip(s))
	}
	return mac.String(), nil
}

// ParsePorts reads a port or a range, as its first and last.
func ParsePorts(s string) ([2]uint16, error) {
	from, to, isRange := strings.Cut(s, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.Atoi(strings.TrimSpace(from))
	last, err2 := strconv.Atoi(strings.TrimSpace(to))
	if err1 != nil || err2 != nil || first < 1 || first > last || last > math.MaxUint16 {
		return [2]uint16{}, fmt.Errorf(`%q is no port or range of ports from 1 to 65535; write it like 53 or "1000-1999"`, clip(s))
	}
	return [2]uint16{uint16(first), uint16(last)}, nil
}

// ParseDSCP reads a code point, or its name in IANA's registry.
func ParseDSCP(s string) (int, error) {
	names := map[string]int{"be": 0, "df": 0, "le": 1, "va": 44, "ef": 46}
	for class := range 8 {
		names[fmt.Sprint("cs", class)] = 8 * class
		for drop := 1; drop <= 3 && class >= 1 && class <= 4; drop++ {
			names[fmt.Sprintf("af%d%d", class, drop)] = 8*class + 2*drop
		}
	}
	word := strings.ToLower(strings.TrimSpace(s))
	if n, named := names[word]; named {
		return n, nil
	}
	n, err := strconv.Atoi(word)
	if err != nil || n < 0 || n > frame.MaxDSCP {
		return 0, fmt.Errorf(`%q is no DSCP; give 0 to 63, or a name like "ef", "af41" or "cs1"`, clip(s))
	}
	return n, nil
}

// ParseCPUs reads a list like "0,2-5".
func ParseCPUs(s string) ([]int, error) {
	const maxCPU = 1023
	cpus := sched.ParseList(s)
	if cpus == nil || slices.Max(cpus) > maxCPU {
		return nil, fmt.Errorf(`%q is no list of CPUs up to %d; write it like "2-5" or "0,2"`, clip(s), maxCPU)
	}
	return cpus, nil
}

// ParseSpeed reads a link speed, in bits a second.
func ParseSpeed(s string) (float64, error) {
	r, err := ether.ParseRate(s)
	if err != nil || r.Unit != ether.Bits {
		return 0, fmt.Errorf(`%q is no link speed; write it like "10Gbps"`, clip(s))
	}
	return r.Value, nil
}

// resolve returns the path that a file in dir means by name.
func resolve(dir, name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}

// existing is the path of something on the controller, relative to dir.
func existing(dir, example string) valueType[string] {
	return worded(example, func(s string) (string, error) {
		path := resolve(dir, s)
		if _, err := os.Stat(path); err != nil || s == "" {
			return "", fmt.Errorf("can't find %q; paths start from the file's own folder, %s", clip(s), dir)
		}
		return path, nil
	})
}

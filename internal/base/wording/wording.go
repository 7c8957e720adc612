// Package wording counts, quotes, orders and matches words as people expect.
package wording

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// Count writes "1 step" or "2,000 steps".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Thousands(int64(n)) + " " + noun
}

// Thousands writes 1234567 as 1,234,567.
func Thousands(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// Series joins words as "a, b and c".
func Series(words []string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + " and " + words[len(words)-1]
}

// Some is a series that names at most n.
func Some(words []string, n int) string {
	if len(words) > n+1 {
		words = append(words[:n:n], Thousands(int64(len(words)-n))+" more")
	}
	return Series(words)
}

// Below sets a program's output off below the message that it is appended to.
func Below(output string) string { return strings.ReplaceAll("\n"+output, "\n", "\n    ") }

// CompareNatural orders names as people do: run 2 before run 10.
func CompareNatural(a, b string) int {
	digits := func(s string) int { return len(s) - len(strings.TrimLeft(s, "0123456789")) }
	x, y := a, b
	for x != "" && y != "" {
		i, j := digits(x), digits(y)
		order := 0
		if i > 0 && j > 0 {
			m, n := strings.TrimLeft(x[:i], "0"), strings.TrimLeft(y[:j], "0")
			order = cmp.Or(cmp.Compare(len(m), len(n)), strings.Compare(m, n))
		} else {
			i, j, order = 1, 1, cmp.Compare(x[0], y[0])
		}
		if order != 0 {
			return order
		}
		x, y = x[i:], y[j:]
	}
	return cmp.Or(cmp.Compare(len(x), len(y)), strings.Compare(a, b))
}

// Nearest returns the known word that name is a likely slip for, or "".
func Nearest(name string, known []string) string {
	name = strings.ToLower(name[:min(len(name), 100)])
	best, least := "", 2+len(name)/3
	for _, k := range known {
		d := Distance(name, strings.ToLower(k))
		if len(name) >= 3 && strings.HasPrefix(k, name) {
			d = min(d, 1)
		}
		if d < least && d < len(k) {
			best, least = k, d
		}
	}
	return best
}

// Distance counts the insertions, deletions, changes and swaps from a to b.
func Distance(a, b string) int {
	var older, old []int
	row := make([]int, len(b)+1)
	for i := range len(a) + 1 {
		older, old = old, slices.Clone(row)
		for j := range row {
			if i == 0 || j == 0 {
				row[j] = i + j
				continue
			}
			change := old[j-1]
			if a[i-1] != b[j-1] {
				change++
			}
			row[j] = min(change, old[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}

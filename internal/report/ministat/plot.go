package ministat

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	// The first seven are ministat's. After the last they repeat.
	symbols = "x+*%#@Oabcdefghijklmnopqrstuvwyz0123456789BCDEFGHIJKLNPQRSTUVWXYZ"
	classic = 7
	maxRows = 200
)

func symbol(set int) byte { return symbols[set%len(symbols)] }

// overlap returns the mark where a set's value falls on another's. ministat
// merges their numbers bit by bit, so that x and + give *.
func overlap(mark byte, set, sets int) byte {
	switch {
	case mark == ' ':
		return symbol(set)
	case sets > classic:
		return '?'
	}
	return symbol(((strings.IndexByte(symbols, mark) + 1) | (set + 1)) - 1)
}

// plot draws a histogram of the values over each set's mean, median and
// standard deviation.
func plot(w io.Writer, sets []*Set, layout Layout) {
	low, high := sets[0].Min, sets[0].Max
	for _, s := range sets {
		low, high = min(low, s.Min, s.Mean-s.StdDev), max(high, s.Max, s.Mean+s.StdDev)
	}
	step := (high - low) / float64(layout.Width-1)
	if step == 0 {
		fmt.Fprintln(w, "[no plot, span is zero width]")
		return
	}
	column := func(v float64) int { return min(max(int((v-low)/step+0.5), 0), layout.Width-1) }
	blank := func() []byte { return bytes.Repeat([]byte{' '}, layout.Width) }

	counts, tallest := make([][]int, len(sets)), 0
	for i, s := range sets {
		counts[i] = make([]int, layout.Width)
		for _, v := range s.sorted {
			counts[i][column(v)]++
		}
		tallest = max(tallest, slices.Max(counts[i]))
	}
	each := (tallest + maxRows - 1) / maxRows
	var rows [][]byte
	for level := (tallest - 1) / each; level >= 0; level-- {
		row := blank()
		for i := range sets {
			for x, n := range counts[i] {
				if n > level*each {
					row[x] = overlap(row[x], i, len(sets))
				}
			}
		}
		rows = append(rows, row)
	}
	for i, s := range sets {
		if i == 0 || layout.SeparateBars {
			rows = append(rows, blank())
		}
		bar, from, to := rows[len(rows)-1], column(s.Mean-s.StdDev), column(s.Mean+s.StdDev)
		for x := from; x < to; x++ {
			if bar[x] == ' ' {
				bar[x] = '_'
			}
		}
		bar[from], bar[to] = '|', '|'
		bar[column(s.Median)] = 'M'
		bar[column(s.Mean)] = 'A'
	}

	edge := strings.Repeat("-", layout.Width)
	fmt.Fprintf(w, "+%s+\n|%s|\n+%s+\n", edge, bytes.Join(rows, []byte("|\n|")), edge)
	if each > 1 {
		fmt.Fprintf(w, "[each mark is up to %d values]\n", each)
	}
}

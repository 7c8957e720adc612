package search

// Capacity is a search for the most connections that a device holds at once. As in
// RFC 9693 it grows until some are lost, and then halves the gap. Where a try shows
// how many were held, it looks there first.
type Capacity struct {
	Max   int
	Width float64 // how close the bounds must come, as a share of the upper
}

// Hold opens n connections in an empty table. It returns how many the device
// held afterwards, and whether that counts as all of them.
type Hold func(n int) (held int, all bool, err error)

// Run returns the most that were held, and the fewest that were not, or 0 if Max were.
func (c Capacity) Run(hold Hold) (lower, upper int, err error) {
	const first, growth = 1000, 4
	guesses, guessed := 3, false
	for n := min(first, c.Max); ; {
		held, all, err := hold(n)
		if err != nil {
			return 0, 0, err
		}
		if all {
			lower = n
		} else {
			upper = n
		}
		switch {
		case lower == c.Max, upper > 0 && upper-lower <= c.gap(upper):
			return lower, upper, nil
		case upper == 0:
			n = min(growth*n, c.Max)
		case all && guessed:
			n, guessed = lower+c.gap(lower), false
		case !all && guesses > 0 && held >= lower && held < upper:
			n, guessed = held, true
			guesses--
			if held == lower {
				n, guessed = lower+c.gap(lower), false
			}
		default:
			n, guessed = (lower+upper)/2, false
		}
	}
}

func (c Capacity) gap(n int) int { return max(1, int(c.Width*float64(n))) }

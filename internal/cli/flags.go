package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/results/foreign"
)

// percentage is the value of a flag such as 2%.
type percentage struct {
	percent float64
	set     bool
}

func (p *percentage) Type() string { return "PERCENT" }

func (p *percentage) String() string {
	if !p.set {
		return ""
	}
	return fmt.Sprintf("%g%%", p.percent)
}

// Set insists on the sign, as 0.02 could mean 2% or 0.02%.
func (p *percentage) Set(text string) error {
	number, signed := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil || !(percent >= 0) || math.IsInf(percent, 0) || !signed && percent != 0 {
		return errors.New("give a percentage of 0 or more with its sign, such as 2% or 0.5%")
	}
	p.percent, p.set = percent, true
	return nil
}

// longestFlag keeps a clock's reading plus any flag's time from overflowing.
const longestFlag = 100 * 365 * 24 * time.Hour

func checkDurations(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if d, other := cmd.Flags().GetDuration(f.Name); other == nil && d > longestFlag {
			err = fault.Inputf("--%s %v is over a hundred years; give a shorter time", f.Name, d)
		}
	})
	return err
}

// choiceFlag lowers a flag's value, which must be empty or one of the choices.
func choiceFlag(name string, value *string, choices ...string) error {
	*value = strings.ToLower(*value)
	if *value != "" && !slices.Contains(choices, *value) {
		return fault.Inputf("--%s %s: choose one of %s", name, *value, strings.Join(choices, ", "))
	}
	return nil
}

// marginFlag reads --margin, whose sign may be left out, as a fraction.
func marginFlag(text string) (float64, error) {
	fraction, err := experiment.ParsePercent(strings.TrimSuffix(text, "%") + "%")
	if err != nil {
		return 0, fault.Inputf("--margin %s: give a percentage below 100, as in 2%%", text)
	}
	return fraction, nil
}

// addSampleFlags adds the flags that say how to read sample files.
func addSampleFlags(cmd *cobra.Command) func() (foreign.SampleFormat, error) {
	var format foreign.SampleFormat
	f := cmd.Flags()
	f.IntVarP(&format.Column, "column", "C", 0, "the column of a sample file to read, from 1")
	f.StringVarP(&format.Delimiters, "delimiters", "d", "", "the `CHARACTERS` between its columns (default: space and tab)")
	decimal := f.String("decimal", "", "its decimal `MARK`, point or comma, where the numbers leave a doubt")
	return func() (foreign.SampleFormat, error) {
		format.Delimiters = strings.ReplaceAll(format.Delimiters, `\t`, "\t")
		switch strings.ToLower(*decimal) {
		case "":
		case "point", ".":
			format.Decimal = '.'
		case "comma", ",":
			format.Decimal = ','
		default:
			return format, fault.Inputf("--decimal %s: choose point or comma", *decimal)
		}
		if f.Changed("column") && format.Column < 1 {
			return format, fault.Inputf("-C %d: columns count from 1", format.Column)
		}
		if f.Changed("delimiters") && format.Delimiters == "" {
			return format, fault.Inputf("-d: give at least one character, as in -d ,")
		}
		return format, nil
	}
}

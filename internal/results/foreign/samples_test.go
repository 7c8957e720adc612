package foreign

import (
	"fmt"
	"strings"
	"testing"
)

func TestColumnsAndUnits(t *testing.T) {
	for _, c := range []struct{ text, delimiters, want string }{
		{"a\t1\t7\n\t2\t8\n", "\t", "[1 2]"},
		{"a\t1\t7\n\t2\t8\n", "", "[1 2]"},
		{"longer name\t2\na\t\t1\n", "\t", "line 2"},
		{"a\t\t1\nlongername\t2\n", "", "[1 2]"},
		{"a:1:7\n:2:8\n", ":", "[1 2]"},
		{"| a | 1 |\n|   | 2 |\n", "|", "[1 2]"},
		{"a,1\n#N/A,2\n# b,3\n", ",", "[1 2]"},
		{"a,1\nb,,3\n", ",", "line 2: column 2 is empty"},
		{"run,pps\n1,#DIV/0!\n2,5\n", ",", "line 2"},
		{"1;4\n2;#WERT!\n", ";", "line 2"},
		{"1 4\n2 #N/A\n", "", "line 2"},
		{"run,pps\n1,####\n2,5\n", ",", "line 2"},
		{"1,4\n2,6\nAverage,5\n", ",", "line 3: the row \"Average\""},
		{"run,pps\n1,about 4\n2,5\n", ",", "line 2"},
		{"mean 4\nmean 6\n", "", "[4 6]"},
		{"a,950 µs\nb,1.5ms\nc,2,s\n", ",", "[950 1500 2e+06]"},
		{"a 1.5 Mpps\nb 500 kpps\n", "", "[1.5 0.5]"},
		{"a 1 ms\nb 2\n", "", "line 2: the unit"},
		{"a 900 KB\nb 1 MB\n", "", "line 2: the unit"},
	} {
		s, err := ParseSamples([]byte(c.text), SampleFormat{Column: 2, Delimiters: c.delimiters})
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(s.Values)
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%q: got %s, want %s", c.text, got, c.want)
		}
	}
}

func TestHeadingUnit(t *testing.T) {
	for heading, want := range map[string]string{
		"time (ms)": "ms", "rtt_us": "us", "Mpps": "Mpps", "time [s]": "s", "run(s)": "", "bytes_per_sec": "", "min": "", "results": "",
	} {
		s, err := ParseSamples([]byte(heading+"\n1\n"), SampleFormat{})
		if err != nil || s.HeadingUnit.Name != want {
			t.Errorf("%s: %+v, %v", heading, s, err)
		}
	}
}

func TestSummaryKeepsItsRevisions(t *testing.T) {
	for text, want := range map[string]string{
		"303,640 2 1 3": "303640", "303.640 2.000,5 1 3.000": "303640", "6.100 2 1 3": "6.100",
	} {
		rows, err := ParseSummary([]byte(text), 0)
		if err != nil || rows[0].Key != want {
			t.Errorf("%s: %v, %v", text, rows, err)
		}
	}
}

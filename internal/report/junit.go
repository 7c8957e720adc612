package report

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/summary"
)

type junitSuite struct {
	Name      string      `xml:"name,attr"`
	Tests     int         `xml:"tests,attr"`
	Failures  int         `xml:"failures,attr"`
	Errors    int         `xml:"errors,attr"`
	Skipped   int         `xml:"skipped,attr"`
	Timestamp string      `xml:"timestamp,attr,omitempty"`
	Cases     []junitCase `xml:"testcase"`
	Out       string      `xml:"system-out"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Failure *junitProblem `xml:"failure"`
	Error   *junitProblem `xml:"error"`
	Skipped *junitProblem `xml:"skipped"`
	Out     string        `xml:"system-out,omitempty"`
}

type junitProblem struct {
	Type    string `xml:"type,attr,omitempty"`
	Message string `xml:"message,attr"`
}

// writeJUnit makes each case a test. It fails where it is slower, or has a doubt that trips the gate.
func writeJUnit(w io.Writer, s *summary.Summary) error {
	suite := junitSuite{Name: title(s), Skipped: len(s.Skipped)}
	if !s.Started.IsZero() {
		suite.Timestamp = s.Started.UTC().Format("2006-01-02T15:04:05")
	}
	var failed lists.Groups[string, string]
	for _, f := range s.Failures {
		failed.Add(f.Case, fmt.Sprintf("round %d failed: %s", f.Round, wording.Printable(f.Error)))
	}
	for _, c := range s.Cases {
		lines := particulars(c)
		for _, d := range c.Doubts {
			lines = append(lines, strings.TrimSuffix(wording.Printable(string(d.Code)+": "+d.Message+"; "+d.Remedy), "; "))
		}
		v := c.Deciding().Versus
		if v != nil && v.Settle != "" {
			lines = append(lines, wording.Printable(v.Settle))
		}
		for _, item := range conditions(&summary.Summary{Cases: []*summary.Case{c}}, 1).Items {
			lines = append(lines, item.flat()...)
		}
		test := junitCase{Name: name(c.Name), Class: suite.Name, Out: strings.Join(append(lines, failed.Of[c.Name]...), "\n")}
		switch {
		case c.Median == nil:
			test.Error = &junitProblem{"no-sample", "no trial gave a sample"}
			suite.Errors++
		case c.Doubts.Tripping() != nil:
			code := c.Doubts.Tripping()[0]
			test.Failure = &junitProblem{string(code), "it " + code.Traits().Trips}
			suite.Failures++
		case v != nil && v.Verdict == summary.Slower && s.Firewall == nil: // any is slower than none
			test.Failure = &junitProblem{"slower", strings.Join(append([]string{against(s, c)}, caveats(c)...), "; ")}
			suite.Failures++
		}
		suite.Cases = append(suite.Cases, test)
	}
	for _, test := range rewriteTests(s) {
		if test.Class = suite.Name; test.Failure != nil {
			suite.Failures++
		}
		suite.Cases = append(suite.Cases, test)
	}
	for _, c := range s.Skipped {
		suite.Cases = append(suite.Cases, junitCase{Name: name(c.Name), Class: suite.Name, Skipped: &junitProblem{Message: wording.Printable(c.Reason)}})
	}
	if !s.Complete {
		suite.Cases = append(suite.Cases, junitCase{Name: "the run is complete", Class: suite.Name, Error: &junitProblem{"incomplete", incomplete}})
		suite.Errors++
	}
	suite.Tests = len(suite.Cases)
	suite.Out = Answer(s)
	for _, note := range s.Notes {
		suite.Out += "\n" + wording.Printable(note)
	}
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: suite}, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	return err
}

// rewriteTests fail where the second of two rule files behaves differently, or is slower.
func rewriteTests(s *summary.Summary) (tests []junitCase) {
	if s.Firewall == nil || len(s.Files) < 2 {
		return nil
	}
	tests = []junitCase{{Name: "probes find no difference"}}
	if n := len(s.Differences); n > 0 {
		tests[0].Failure = &junitProblem{"different", wording.Count(n, "difference") + ", such as " + wording.Printable(s.Differences[0].Words())}
	}
	for _, speed := range s.Rewrite {
		test := junitCase{Name: "no slower for " + speed.State + " connections", Out: speed.Size()}
		if speed.Verdict == summary.Slower {
			test.Failure = &junitProblem{"slower", speed.Size()}
		}
		tests = append(tests, test)
	}
	return tests
}

package study_test

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"twice/internal/experiment"
	"twice/internal/experiment/study"
)

// Users' scripts pick a study's cases by name.
func TestStudiesKeepTheirReleasedCases(t *testing.T) {
	data, err := os.ReadFile("testdata/released-cases.json")
	var released map[string][]string
	if err == nil {
		err = json.Unmarshal(data, &released)
	}
	if err != nil || len(released) == 0 {
		t.Fatalf("%d released studies: %v", len(released), err)
	}
	for name, cases := range released {
		text, _ := study.Text(name)
		e, err := experiment.Parse(name, ".", text)
		if err != nil {
			t.Fatal(err)
		}
		var now []string
		for _, c := range e.Cases {
			now = append(now, c.Name)
		}
		for _, c := range cases {
			if !slices.Contains(now, c) {
				t.Errorf("the study %s has lost its case %q, and has %q", name, c, now)
			}
		}
	}
}

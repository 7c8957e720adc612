package trend

import (
	"os"
	"path/filepath"
	"testing"

	"twice/internal/results"
)

func TestTimesAreConvertedByTheirHeadings(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"r1.txt": "time (ms)\n2\n2\n", "r2.txt": "time (us)\n2000\n2000\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	r, err := Load([]string{dir}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if s := r.Series[0]; s.Better != results.Lower || s.Points[0].Median != 2e6 || s.Points[1].Median != 2e6 {
		t.Errorf("%+v", s)
	}
}

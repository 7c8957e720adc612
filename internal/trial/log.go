package trial

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync"
)

// log returns a new file for output in this trial.
func (t *Trial) log(name string) *logFile {
	file := &logFile{path: filepath.Join(t.Dir, name+".log")}
	t.logs = append(t.logs, file)
	return file
}

// logFile is a file that is made only when something is written to it.
type logFile struct {
	path string
	mu   sync.Mutex
	file *os.File
	err  error
}

func (l *logFile) Write(p []byte) (n int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil && l.err == nil && len(p) > 0 {
		if l.err = os.MkdirAll(filepath.Dir(l.path), 0o777); l.err == nil {
			l.file, l.err = os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
		}
	}
	if l.err == nil && len(p) > 0 {
		n, l.err = l.file.Write(p)
	}
	return n, l.err
}

func (l *logFile) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		l.err = cmp.Or(l.err, l.file.Close())
	}
	if l.err != nil {
		return fmt.Errorf("can't keep the output of steps: %w; make room and use --resume", l.err)
	}
	return nil
}

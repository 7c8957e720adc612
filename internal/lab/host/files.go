package host

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"twice/internal/base/fault"
	"twice/internal/lab/host/bundle"
)

var errUnread = errors.New("the other end stopped reading")

// sendInput gives send the trial's Input and Tree as a bundle, with the names
// of their entries. Those are empty for what the trial lacks, and with neither
// there is no bundle.
func sendInput(t Trial, send func(input, tree string, bundle io.Reader) error) error {
	var input, tree string
	paths := map[string]string{}
	if t.Input != "" {
		abs, err := filepath.Abs(t.Input)
		if err == nil {
			_, err = os.Stat(abs)
		}
		if err != nil {
			return fault.Inputf("reading its files: %w", err)
		}
		input = filepath.Base(abs)
		paths[input] = abs
	}
	if t.Tree != "" {
		tree = input + "_tree" // never the input's name
		paths[tree] = t.Tree
	}
	if len(paths) == 0 {
		return send("", "", nil)
	}
	r, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(w, 64<<10)
		err := bundle.Pack(buffered, paths, bundle.Follow)
		if err == nil {
			err = buffered.Flush()
		}
		if err != nil {
			// Half a header: an end that no tar takes for a whole bundle's.
			w.Write([]byte("cut short"))
		}
		w.Close()
		packed <- err
	}()
	err := send(input, tree, r)
	r.CloseWithError(errUnread)
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, errUnread) {
		return fault.Inputf("reading its files: %w", packErr)
	}
	return err
}

// receiveFiles unpacks into dir the bundle that fetch writes.
func receiveFiles(dir string, log io.Writer, fetch func(io.Writer) error) error {
	r, w := io.Pipe()
	fetched := make(chan error, 1)
	go func() {
		err := fetch(w)
		w.CloseWithError(err)
		fetched <- err
	}()
	skipped, err := bundle.Unpack(r, dir)
	if err == nil {
		io.Copy(io.Discard, r) // tar's padding
	}
	r.CloseWithError(errUnread)
	if fetchErr := <-fetched; err == nil {
		err = fetchErr
	}
	for _, name := range skipped {
		fmt.Fprintf(log, "twice: %q in $TWICE_FILES is neither a file nor a folder, and was left out\n", name)
	}
	if err != nil {
		return fmt.Errorf("fetching $TWICE_FILES: %w", err)
	}
	return nil
}

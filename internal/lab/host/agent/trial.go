package agent

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"twice/internal/lab/host/bundle"
)

var errUnclaimed = errors.New("the host has not been claimed")

func (k *keeper) begin(_ context.Context, o Opening, input io.Reader, _ io.Writer) (none struct{}, err error) {
	k.turn.Lock()
	defer k.turn.Unlock()
	if k.current().opening.ID != "" {
		return none, errors.New("a trial is already open")
	}
	if o.ID == "" {
		return none, errors.New("a trial needs an id")
	}
	k.dropEnded()
	dir, err := k.freshDir()
	if err != nil {
		return none, err
	}
	if o.Input != "" || o.Tree != "" {
		if _, err := bundle.Unpack(input, filepath.Join(dir, "input")); err != nil {
			os.RemoveAll(dir)
			return none, fmt.Errorf("receiving %s: %w", cmp.Or(o.Input, "the revision's tree"), err)
		}
	}
	trial, err := newScope(dir, k.home != nil, o, k.bootID)
	if err != nil {
		return none, err
	}
	k.swapTrial(trial)
	k.lease.allow(o.Load)
	return none, nil
}

func (k *keeper) freshDir() (string, error) {
	switch {
	case k.options.Disposable:
		return os.MkdirTemp("", "twice-trial-")
	case k.home == nil:
		return "", errUnclaimed
	}
	return k.home.trialDir(), os.RemoveAll(k.home.trialDir())
}

func (k *keeper) journal(_ context.Context, u Undo) (struct{}, error) {
	s := k.current()
	if s.journal == nil && !k.options.Disposable {
		return struct{}{}, errUnclaimed
	}
	return struct{}{}, s.addUndo(u)
}

func (k *keeper) end(_ context.Context, _ struct{}, _ io.Reader, log io.Writer) (Closing, error) {
	k.turn.Lock()
	defer k.turn.Unlock()
	trial := k.swapTrial(nil)
	if trial == nil {
		return Closing{}, nil
	}
	err := k.resetServices()
	closing := trial.reset(log)
	if err != nil {
		closing.Failures = append(closing.Failures, err.Error())
	}
	k.lease.allow(0)

	k.ended = trial
	files, _ := os.ReadDir(trial.filesDir()) // a step may have removed the folder
	closing.HasFiles = len(files) > 0
	if !closing.HasFiles {
		k.dropEnded()
	}
	return closing, nil
}

func (k *keeper) files(_ context.Context, _ struct{}, _ io.Reader, out io.Writer) (none struct{}, err error) {
	k.turn.Lock()
	defer k.turn.Unlock()
	if k.ended == nil {
		return none, errors.New("no trial has files to fetch")
	}
	defer k.dropEnded()
	w := bufio.NewWriterSize(out, 64<<10)
	if err := bundle.Pack(w, map[string]string{".": k.ended.filesDir()}, bundle.Keep); err != nil {
		return none, err
	}
	return none, w.Flush()
}

func (k *keeper) dropEnded() {
	if k.ended != nil {
		k.ended.remove()
		k.ended = nil
	}
}

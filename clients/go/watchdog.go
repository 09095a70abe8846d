package lookalike

import (
	"context"
	"errors"
	"time"
)

var errSilence = errors.New("the server was silent for longer than the client's timeout")

// A watchdog ends a stream whose server owes an answer for too long. Its user does the locking.
type watchdog struct {
	timeout time.Duration
	cancel  context.CancelCauseFunc
	timer   *time.Timer
	// Zero while it is not running.
	deadline time.Time
}

// watch returns a stream's context, which the watchdog and Close can end, and what releases it.
func (c *Client) watch(ctx context.Context) (context.Context, *watchdog, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	detach := context.AfterFunc(c.life, func() { cancel(nil) })
	return ctx, &watchdog{timeout: c.timeout, cancel: cancel}, func() {
		detach()
		cancel(nil)
	}
}

// start does nothing if it is running.
func (w *watchdog) start() {
	if w.timeout > 0 && w.deadline.IsZero() {
		w.deadline = time.Now().Add(w.timeout)
		w.timer = time.AfterFunc(w.timeout, func() { w.cancel(errSilence) })
	}
}

func (w *watchdog) stop() {
	if !w.deadline.IsZero() {
		w.deadline = time.Time{}
		w.timer.Stop()
	}
}

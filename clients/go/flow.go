package lookalike

import (
	"context"
	"io"
	"iter"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	pb "lookalike.invalid/lookalike/lookalikepb"
)

// How long a call's status is awaited after its last answer. It can tell nothing more, but the server
// counts a call that is left sooner as cancelled.
const statusPatience = 250 * time.Millisecond

// A flow is a scoring stream, over as many calls as it takes.
//
// The feeder takes requests from the producer while there is room. Each call has a sender, which
// sends what is waiting. The consumer's own goroutine reads the answers, so nothing queues them but
// gRPC's flow control, and a slow consumer slows the producer.
type flow struct {
	client   *Client
	settings streamSettings
	tries    attempts

	mutex   sync.Mutex
	changed sync.Cond
	backlog backlog
	dog     *watchdog
	// False while the consumer has the floor, when the server is not to blame for any wait.
	isListening bool
	producedAll bool
}

func newFlow(c *Client, dog *watchdog, chosen streamSettings) *flow {
	f := &flow{
		client:   c,
		settings: chosen,
		tries:    attempts{client: c, repeat: repeatable},
		dog:      dog,
		backlog: backlog{
			messageRequests: mostMessageRequests,
			messageBytes:    mostMessageBytes,
			mayResend:       c.budget.retries != RetriesOff,
		},
	}
	if chosen.unbatched {
		f.backlog.messageRequests = 1
	}
	f.changed.L = &f.mutex
	return f
}

// update runs a change under the lock, and tells those who wait.
func (f *flow) update(change func()) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	change()
	if f.isListening && !f.backlog.isEmpty() {
		f.dog.start()
	} else {
		f.dog.stop()
	}
	f.changed.Broadcast()
}

// await is false if the context ended first. That context must have been given to wakeAfter.
func (f *flow) await(ctx context.Context, condition func() bool) bool {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for ctx.Err() == nil && !condition() {
		f.changed.Wait()
	}
	return ctx.Err() == nil
}

func (f *flow) wakeAfter(ctx context.Context) {
	context.AfterFunc(ctx, func() { f.update(func() {}) })
}

func (f *flow) listen(isListening bool) { f.update(func() { f.isListening = isListening }) }

func (f *flow) isFinished() bool { return f.producedAll && f.backlog.isEmpty() }

// feed is the feeder.
func (f *flow) feed(ctx context.Context, requests iter.Seq[Request]) {
	// A producer that stopped because the context ended has not given all.
	defer f.update(func() { f.producedAll = ctx.Err() == nil })
	for request := range requests {
		next := entryOf(request)
		f.update(func() { f.backlog.add(next) })
		if !f.await(ctx, func() bool { return !f.backlog.isFull() }) {
			return
		}
	}
}

// send is a call's sender. It leaves errors to the reader, which gets the call's status.
func (f *flow) send(ctx context.Context, call scoringCall, hangUp func()) {
	for f.await(ctx, func() bool { return f.backlog.shouldSend() || f.producedAll }) {
		var message []entry
		f.update(func() {
			if len(f.backlog.unsent()) > 0 {
				message = f.backlog.nextMessage()
			}
		})
		if message == nil {
			_ = call.CloseSend()
			break
		}
		if call.send(message) != nil {
			break
		}
	}
	if f.await(ctx, f.isFinished) {
		select {
		case <-ctx.Done():
		case <-time.After(statusPatience):
			hangUp()
		}
	}
}

// run makes calls until every request is answered, or the consumer leaves.
func (f *flow) run(ctx context.Context, yield func(Result, error) bool) error {
	f.wakeAfter(ctx)
	f.listen(true)
	defer f.listen(false)
	for {
		var isFinished bool
		hasNews := func() bool {
			isFinished = f.isFinished()
			return isFinished || !f.backlog.isEmpty()
		}
		if !f.await(ctx, hasNews) {
			return f.client.interruption(ctx)
		}
		if isFinished {
			return nil
		}
		isOver, failure := f.converse(ctx, yield)
		if isOver {
			return nil
		}
		if err := f.prepareNextCall(ctx, failure); err != nil {
			return err
		}
	}
}

// converse makes one call. Unless the stream is over, no failure means that a new call is wanted.
func (f *flow) converse(ctx context.Context, yield func(Result, error) bool) (isOver bool, failure *Error) {
	callContext, hangUp := context.WithCancel(ctx)
	var sender sync.WaitGroup
	defer sender.Wait()
	defer hangUp()
	f.wakeAfter(callContext)

	call, err := f.client.openScoringCall(callContext, f.settings)
	if err != nil {
		return false, f.client.errorOfCall(ctx, err, nil)
	}
	sender.Add(1)
	go func() {
		defer sender.Done()
		f.send(callContext, call, hangUp)
	}()
	for {
		responses, err := call.receive()
		if err != nil {
			return f.explainEnd(ctx, call, err)
		}
		results, mustResend, fault := f.answer(responses)
		if mustResend || fault != nil {
			return false, fault
		}
		if !f.deliver(results, yield) {
			return true, nil
		}
	}
}

func (f *flow) answer(responses []*pb.ScoreResponse) (results []Result, mustResend bool, fault *Error) {
	f.update(func() { results, mustResend, fault = f.backlog.answer(responses) })
	return results, mustResend, fault
}

func (f *flow) deliver(results []Result, yield func(Result, error) bool) bool {
	if len(results) == 0 {
		return true
	}
	f.tries.noteProgress(len(results))
	f.listen(false)
	for _, result := range results {
		if !yield(result, nil) {
			return false
		}
	}
	f.listen(true)
	return true
}

func (f *flow) explainEnd(ctx context.Context, call scoringCall, err error) (isOver bool, failure *Error) {
	f.update(func() { isOver = f.isFinished() })
	switch {
	case isOver:
		return true, nil
	case err == io.EOF:
		return false, badResponse("the stream ended early")
	}
	return false, f.client.errorOfCall(ctx, err, call.Trailer())
}

// prepareNextCall returns nil when a new call may be made. The last one's sender has ended.
func (f *flow) prepareNextCall(ctx context.Context, failure *Error) error {
	var isHarmless bool
	var limit time.Time
	f.update(func() {
		// A server ends a stream that is idle. Nothing is lost, and the next request opens one.
		isHarmless = failure == nil || failure.Code == codes.Unavailable && f.backlog.isEmpty() ||
			f.backlog.blameOversized(failure)
		f.backlog.rewind()
		limit = f.dog.deadline
	})
	if isHarmless {
		return nil
	}
	return f.tries.pauseAfter(ctx, failure, limit)
}

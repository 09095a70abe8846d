package lookalike

import (
	"context"
	"iter"
)

// A StreamOption is a setting for [Client.ScoreStream] and [Client.ScoreChannel].
type StreamOption func(*streamSettings)

type streamSettings struct{ unbatched bool }

// WithoutBatching sends each request in a message of its own, on the contract's ScoreStream call in
// place of ScoreBatches. It costs more, but no answer waits for others, as under a low rate limit.
func WithoutBatching() StreamOption {
	return func(s *streamSettings) { s.unbatched = true }
}

// ScoreStream gives one result for each request, in order. A request that fails has [Result.Err],
// and the stream goes on. An error beside the result has ended the stream, and comes last.
//
// Requests that are waiting share a message, and a slow producer's go at once. At most 2,048, or
// 32 MiB and one more request, are held unanswered. If the stream breaks, it is reopened and those
// are sent again. Each request is copied before its yield returns.
//
// The requests are read in another goroutine, from when the loop begins. Once the loop has ended or
// been left, their next yield returns false; the loop does not wait for that. A producer that can
// block for ever should therefore watch a context, or use [Client.ScoreChannel]. Requests that were
// read ahead may have been carried out.
func (c *Client) ScoreStream(ctx context.Context, requests iter.Seq[Request], options ...StreamOption) iter.Seq2[Result, error] {
	return c.scoreAll(ctx, func(context.Context) iter.Seq[Request] { return requests }, options)
}

// ScoreChannel is [Client.ScoreStream] for requests that come on a channel, until it is closed. It
// stops receiving when the loop is left. A request's bytes must not change until its result has come.
func (c *Client) ScoreChannel(ctx context.Context, requests <-chan Request, options ...StreamOption) iter.Seq2[Result, error] {
	return c.scoreAll(ctx, func(ctx context.Context) iter.Seq[Request] { return receive(ctx, requests) }, options)
}

func receive(ctx context.Context, requests <-chan Request) iter.Seq[Request] {
	return func(yield func(Request) bool) {
		for {
			select {
			case request, isOpen := <-requests:
				if !isOpen || !yield(request) {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}

func (c *Client) scoreAll(ctx context.Context, producer func(context.Context) iter.Seq[Request], options []StreamOption) iter.Seq2[Result, error] {
	var chosen streamSettings
	for _, option := range options {
		option(&chosen)
	}
	return func(yield func(Result, error) bool) {
		ctx, dog, release := c.watch(ctx)
		defer release()
		flow := newFlow(c, dog, chosen)
		go flow.feed(ctx, producer(ctx))
		if err := flow.run(ctx, yield); err != nil {
			yield(Result{}, err)
		}
	}
}

package lookalike

import (
	"context"
	"io"
	"iter"

	pb "lookalike.invalid/lookalike/lookalikepb"
)

// ExportReferences gives every reference, oldest first, in a form that [Client.PutReferences] takes.
// An error is the last thing that it gives. It is retried only before the first reference, since the
// server cannot go on from the middle. Each loop over it makes a new export, and may be left early.
func (c *Client) ExportReferences(ctx context.Context, collection string) iter.Seq2[Reference, error] {
	return c.exportAll(ctx, collection, false)
}

// ExportWithSketches is [Client.ExportReferences] with each [Reference.Sketch], so that the references
// are still verified wherever they are put. It needs the admin right.
func (c *Client) ExportWithSketches(ctx context.Context, collection string) iter.Seq2[Reference, error] {
	return c.exportAll(ctx, collection, true)
}

func (c *Client) exportAll(ctx context.Context, collection string, withSketches bool) iter.Seq2[Reference, error] {
	return func(yield func(Reference, error) bool) {
		if err := c.export(ctx, collection, withSketches, yield); err != nil {
			yield(Reference{}, err)
		}
	}
}

func (c *Client) export(ctx context.Context, collection string, withSketches bool, yield func(Reference, error) bool) error {
	var check checker
	request := &pb.ExportReferencesRequest{Collection: check.collection(collection), WithSketches: withSketches}
	if check.fault != nil {
		return check.fault
	}
	ctx, dog, release := c.watch(ctx)
	defer release()
	defer dog.stop()
	tries := attempts{client: c, repeat: repeatable}
	dog.start()
	for {
		failure := c.exportOnce(ctx, request, func(references []*pb.Reference) bool {
			dog.stop()
			defer dog.start()
			c.budget.noteSuccesses(len(references))
			for _, reference := range references {
				tries.repeat = onceOnly
				if !yield(referenceOf(reference), nil) {
					return false
				}
			}
			return true
		})
		if failure == nil {
			return nil
		}
		if tries.repeat == onceOnly {
			return failure
		}
		if err := tries.pauseAfter(ctx, failure, dog.deadline); err != nil {
			return err
		}
	}
}

func (c *Client) exportOnce(ctx context.Context, request *pb.ExportReferencesRequest, take func([]*pb.Reference) bool) *Error {
	stream, err := c.collections.ExportReferences(ctx, request)
	if err != nil {
		return c.errorOfCall(ctx, err, nil)
	}
	for {
		response, err := stream.Recv()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return c.errorOfCall(ctx, err, stream.Trailer())
		}
		if !take(response.References) {
			return nil
		}
	}
}

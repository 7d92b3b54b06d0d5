import { z } from 'zod';

// zod would try `new Function` as the first schema is made, which the content security policy forbids and reports.
z.config({ jitless: true });
